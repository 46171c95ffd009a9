"""What is asked: the format, profiles, certificates and kernel tables all come down to claims."""
