"""One unit of work, which is a served task or a learning job, and what plugins can do within it."""
