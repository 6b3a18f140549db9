"""Testing what plugins propose: experiments give the scores, and a gate decides."""
