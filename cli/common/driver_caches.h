/* Finds the caches that the CSI driver keeps, one for each namespace. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The folders of the driver's --cache: for the caches, and the pods' files. */
#define DRIVER_CACHES "namespaces"
#define DRIVER_VOLUMES "volumes"

/* Their paths, sorted. The list is empty for an ordinary cache. */
char **driver_caches_list(const char *cache);

/*
 * A command calls this before it opens a cache. On a namespace's, root becomes
 * that namespace's user, whose workers could not use files of root's. Fails on
 * the driver's --cache itself, which holds no charts.
 */
bool driver_caches_enter(const char *cache, GError **error);
