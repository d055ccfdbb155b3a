muster_library(muster_jobctl PCH base
  SOURCES averaging.cc checkpoint_model.cc client.cc command_export.cc download.cc drill.cc follow.cc job_view.cc local_cluster.cc
          merging.cc output.cc planning.cc submission.cc sweep.cc tunnel.cc diagnosis.cc report/comparison.cc
          report/page.cc report/rescoring.cc report/runs.cc
  LINKS muster_hub muster_plan muster_records muster_report muster_rpc muster_scores)

set(commands backup cancel checkpoints clean connect credentials delete doctor down drain drill events
             export extend forget keys list logs metrics nodes pause plan priority prune report
             restore resume schema scores status submit up usage verify wait web)
list(TRANSFORM commands REPLACE "(.+)" "commands/\\1.cc")
muster_program(jobctl PCH base SOURCES command.cc main.cc ${commands} LINKS muster_jobctl)
