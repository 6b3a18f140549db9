"""Rules: showing them, having a model write them, working examples of them, and sharing them between scopes."""
