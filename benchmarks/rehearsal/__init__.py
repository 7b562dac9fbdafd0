"""`make rehearsal`: a log of Criteo Kaggle's size, from raw rows to scores, through Slurm."""
