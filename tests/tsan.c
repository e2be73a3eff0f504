/*
 * GLib locks and counts references by futexes and atomics of its own, which
 * ThreadSanitizer cannot see. With --enable-tsan these definitions wrap
 * GLib's, and report each acquire and release to it.
 */
#include <dlfcn.h>
#include <glib.h>
#include <sanitizer/tsan_interface.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name)                                           \
	({                                                   \
		static _Thread_local __typeof__(name) *real; \
		real ?: (real = dlsym(RTLD_NEXT, #name));    \
	})

/* NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-*) */
#define ACQUIRES(name, type)            \
	void name(type *object)         \
	{                               \
		REAL(name)(object);     \
		__tsan_acquire(object); \
	}

#define RELEASES(name, type)            \
	void name(type *object)         \
	{                               \
		__tsan_release(object); \
		REAL(name)(object);     \
	}

ACQUIRES(g_mutex_lock, GMutex)
RELEASES(g_mutex_unlock, GMutex)
ACQUIRES(g_rw_lock_reader_lock, GRWLock)
RELEASES(g_rw_lock_reader_unlock, GRWLock)
ACQUIRES(g_rw_lock_writer_lock, GRWLock)
RELEASES(g_rw_lock_writer_unlock, GRWLock)
/* NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-*) */

gboolean g_mutex_trylock(GMutex *mutex)
{
	gboolean locked = REAL(g_mutex_trylock)(mutex);

	if (locked)
		__tsan_acquire(mutex);
	return locked;
}

void g_cond_wait(GCond *cond, GMutex *mutex)
{
	__tsan_release(mutex);
	REAL(g_cond_wait)(cond, mutex);
	__tsan_acquire(mutex);
}

gboolean g_cond_wait_until(GCond *cond, GMutex *mutex, gint64 end_time)
{
	__tsan_release(mutex);
	gboolean signalled = REAL(g_cond_wait_until)(cond, mutex, end_time);
	__tsan_acquire(mutex);
	return signalled;
}

void g_async_queue_push(GAsyncQueue *queue, gpointer data)
{
	__tsan_release(data);
	REAL(g_async_queue_push)(queue, data);
}

gpointer g_async_queue_pop(GAsyncQueue *queue)
{
	gpointer data = REAL(g_async_queue_pop)(queue);

	__tsan_acquire(data);
	return data;
}

gpointer g_async_queue_try_pop(GAsyncQueue *queue)
{
	gpointer data = REAL(g_async_queue_try_pop)(queue);

	if (data)
		__tsan_acquire(data);
	return data;
}

struct once_call {
	GOnce *once;
	GThreadFunc func;
	gpointer arg;
};

/* g_once() itself acquires status, when it finds the work done. */
static gpointer run_and_release(gpointer data)
{
	const struct once_call *call = data;
	gpointer result = call->func(call->arg);

	__tsan_release((void *)&call->once->status);
	return result;
}

gpointer g_once_impl(GOnce *once, GThreadFunc func, gpointer arg)
{
	struct once_call call = { once, func, arg };
	gpointer result = REAL(g_once_impl)(once, run_and_release, &call);

	__tsan_acquire((void *)&once->status);
	return result;
}

static _Thread_local GDestroyNotify clear_next;

/* Dropping the last reference happens after every earlier drop. */
static void acquire_and_clear(gpointer box)
{
	__tsan_acquire(box);
	if (clear_next)
		clear_next(box);
}

void g_atomic_rc_box_release_full(gpointer mem_block, GDestroyNotify clear_func)
{
	__tsan_release(mem_block);
	clear_next = clear_func;
	REAL(g_atomic_rc_box_release_full)(mem_block, acquire_and_clear);
}

void g_atomic_rc_box_release(gpointer mem_block)
{
	g_atomic_rc_box_release_full(mem_block, NULL);
}

/*
 * A FUSE answer comes before the requests that it leads to. ThreadSanitizer
 * sees that only on a descriptor that it saw opened, and a mount's connection
 * comes from fcntl() or from another process.
 */
static char descriptors[256];

/* NOLINTBEGIN(readability-inconsistent-*) */
ssize_t writev(int fd, const struct iovec *parts, int count)
{
	__tsan_release(&descriptors[(unsigned)fd % sizeof(descriptors)]);
	return REAL(writev)(fd, parts, count);
}

ssize_t read(int fd, void *bytes, size_t size)
{
	ssize_t result = REAL(read)(fd, bytes, size);

	__tsan_acquire(&descriptors[(unsigned)fd % sizeof(descriptors)]);
	return result;
}
/* NOLINTEND(readability-inconsistent-*) */

const char *__tsan_default_suppressions(void);

/* What GLib itself allocates, copies and frees is under locks of its own. */
const char *__tsan_default_suppressions(void)
{
	return "called_from_lib:libglib-2.0.so\n";
}
