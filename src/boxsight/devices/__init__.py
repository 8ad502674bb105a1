"""GPUs and teams of processes. torch is imported only when one is used."""
