"""The Event-LiDAR paper's study: what thinning the sweeps costs and gains."""
