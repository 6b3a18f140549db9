"""Embeddings, the FAISS index, and this process's copy of what was learned."""
