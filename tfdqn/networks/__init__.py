"""Q-networks: observation normalization, encoders, the recurrent core and heads."""
