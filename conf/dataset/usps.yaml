# USPS: 7,291 + 2,007 grey digits, 16 px.
_target_: visionrig.data.readers.usps
root: ${data_dir}
