/* The commands. Each gets its own name as argv[0], and returns a status. */
#pragma once

int command_doctor(int argc, char **argv);
int command_evict(int argc, char **argv);
int command_explain(int argc, char **argv);
int command_export(int argc, char **argv);
int command_fetch(int argc, char **argv);
int command_gc(int argc, char **argv);
int command_import(int argc, char **argv);
int command_ls(int argc, char **argv);
int command_mount(int argc, char **argv);
int command_run(int argc, char **argv);
int command_status(int argc, char **argv);
int command_unmount(int argc, char **argv);
int command_vendor(int argc, char **argv);
int command_verify(int argc, char **argv);

/* Programs of their own, chosen by the name that the binary is run under. */
int command_helm(int argc, char **argv);
int command_git_remote(int argc, char **argv);
