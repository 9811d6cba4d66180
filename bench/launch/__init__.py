"""Where runs execute: in this process, in workers or on SLURM."""
