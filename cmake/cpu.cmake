# The CPU back end's sources. Each architecture has a folder with its kernel sets.
sources_of(cpu_sources backend/cpu backend/cpu/generic)
