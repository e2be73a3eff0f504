/* Versions of Landlock, for the worker's sandbox and for those who report it.
 */
#pragma once

/* Version 1 forbids renames between directories, which the cache needs. */
#define ABI_WITH_REFER 2
#define ABI_WITH_TRUNCATE 3
#define ABI_WITH_SCOPES 6
