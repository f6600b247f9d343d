# Train on small images first, and let them grow to image_size.
defaults: [default, _self_]
progressive_sizes: [0.5, 0.75, 1.0]
