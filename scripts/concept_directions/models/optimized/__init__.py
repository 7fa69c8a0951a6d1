"""The backend that shares work between texts and uses fused kernels. Only `models` imports from here."""
