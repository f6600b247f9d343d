# The sweeper of search=auto.
_target_: hydra_plugins.visionrig_sweepers.Auto
params: null
