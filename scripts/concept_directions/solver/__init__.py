"""The optimal-transport stability criterion, in plain NumPy."""
