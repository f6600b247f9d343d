# Every class equally often in each epoch.
defaults: [auto, _self_]
balanced: true
