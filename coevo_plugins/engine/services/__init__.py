"""The long-lived parts that all the work of one `Evolution` shares."""
