muster_library(muster_core PCH base
  SOURCES backups.cc blame.cc checkpoints.cc cluster.cc index.cc inputs.cc jobs.cc membership.cc
          nodes.cc orders.cc owners.cc preemption.cc replays.cc replicas.cc reports.cc scheduler.cc silence.cc
          slots.cc snapshots.cc state.cc watchdog.cc
  LINKS muster_records)
