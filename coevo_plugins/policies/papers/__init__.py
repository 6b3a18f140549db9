"""The policies of the EVOCHAMBER and TacoMAS papers."""
