# What `scripts/build --jobctl` leaves out of build.yaml.
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=none
  - libparquet=none
  - rapidjson=none
  - freexl=none
  - expat=none
  - libsentencepiece=none
  - gtest=none
  - gmock=none
  - cpp-httplib=none
