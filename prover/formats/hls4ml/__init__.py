"""hls4ml's configuration files, which give a model's layers their fixed-point types."""
