# What `scripts/build --jobctl` leaves out of build.yaml.
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=none
  - libparquet=none
  - rapidjson=none
  - liblzma-devel=none
  - expat=none
  - gtest=none
  - gmock=none
  - cpp-httplib=none
