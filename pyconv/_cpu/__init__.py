"""The functions and handles that run on the CPU, and the stored plans that they use."""
