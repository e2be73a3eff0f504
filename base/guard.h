/* guard(&mutex) locks a GMutex until the end of the scope. */
#pragma once

#include <glib.h>

#define guard(mutex)                                                      \
	g_autoptr(GMutexLocker) G_PASTE(guard_, __LINE__) G_GNUC_UNUSED = \
		g_mutex_locker_new(mutex)
