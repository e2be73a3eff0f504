/*
 * Lists the commands, in the order of --help. The row X(NAME, SUMMARY) declares
 * command_NAME(), which gets NAME as argv[0] and returns an exit status.
 */
#pragma once

#define COMMANDS(X)                                            \
	X(mount, "Make declared charts appear in a directory") \
	X(unmount, "Remove such a mount")                      \
	X(upgrade, "Move live mounts to this version")         \
	X(run, "Run one command on a private mount")           \
	X(csi, "Give mounts to Kubernetes pods")               \
	X(fetch, "Download declared charts into the cache")    \
	X(vendor, "Write charts/ as ordinary files")           \
	X(lock, "Pin each declared chart to its digest")       \
	X(explain, "Show how each declared chart resolves")    \
	X(ls, "List what is cached")                           \
	X(status, "Show the mounts and the stand-in")          \
	X(exporter, "Serve the stand-in's metrics")            \
	X(gc, "Bring the cache within its quota")              \
	X(verify, "Check the cache's contents")                \
	X(refresh, "Make the next build ask the origin")       \
	X(evict, "Remove things from the cache")               \
	X(export, "Write cached charts to an archive")         \
	X(import, "Read such an archive into the cache")       \
	X(doctor, "Check this machine's set-up")

#define DECLARE_COMMAND(name, summary) \
	int command_##name(int argc, char **argv);
COMMANDS(DECLARE_COMMAND)

/* The entry points of chartfs-helm and git-remote-chartfs. */
int command_helm(int argc, char **argv);
int command_git_remote(int argc, char **argv);

/* chartfs runs this when it is started under that name. */
#define TRIM_NAME "chartfs-trim"
int command_trim(int argc, char **argv);
