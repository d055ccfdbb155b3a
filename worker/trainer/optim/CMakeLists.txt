muster_library(muster_optim PCH torch SOURCES adafactor.cc adamw.cc schedule.cc LINKS muster_layers)
