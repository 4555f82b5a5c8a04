"""What `fusewright explain` and a notebook show of a plan."""
