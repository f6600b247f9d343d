# Train on small images first, and let them grow to image_size.
defaults: [default, _self_]
progressive_sizes: [0.4, 0.6, 0.8, 1.0]
