"""The stability of MLPs on a table: by training method, by feature, and after an intervention."""
