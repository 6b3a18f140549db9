"""The rulebook: where rules come from, how they are tested, and how they are shown."""
