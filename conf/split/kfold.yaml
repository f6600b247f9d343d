# One of k stratified folds; sweep split.fold.
_target_: visionrig.data.splits.kfold
folds: 5
fold: 0
seed: 0
