/* Finds the caches that the CSI driver keeps, one for each namespace. */
#pragma once

/* The folder of the driver's --cache that holds them. */
#define DRIVER_CACHES "namespaces"

/* Their paths, sorted. The list is empty for an ordinary cache. */
char **driver_caches_list(const char *cache);
