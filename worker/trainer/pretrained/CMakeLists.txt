file(GLOB families CONFIGURE_DEPENDS ../model/*/family.cc)
muster_library(muster_pretrained PCH torch
  SOURCES architecture.cc export.cc pretrained.cc ${families}
  LINKS muster_checkpoint muster_job muster_parallel)
