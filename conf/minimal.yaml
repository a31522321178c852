# The minimal config. With no steps, AutoSelector decides which features to keep, and how many.
#
#   sparkfs run conf/minimal.yaml
input: ../shared/data/cars.csv
label: origin
