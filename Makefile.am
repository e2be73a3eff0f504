AM_CPPFLAGS = -iquote $(top_srcdir) -include $(top_builddir)/config.h $(DEPS_CFLAGS) \
	-DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_74 \
	-DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_74
AM_CFLAGS = -std=gnu11 -pthread -Wall -Wextra -Wshadow -Wformat=2 \
	-Wmissing-prototypes
if WERROR
AM_CFLAGS += -Werror
endif
ARFLAGS = cr

# Each library may use only those after it.
noinst_LIBRARIES = libfs.a libfetch.a libindex.a libcore.a
LDADD = $(noinst_LIBRARIES) $(FUSE_LIBS) $(DEPS_LIBS)

bin_PROGRAMS = chartfs
chartfs_SOURCES = cli/main.c cli/options.c cli/options.h cli/commands.h

libfs_a_CPPFLAGS = $(AM_CPPFLAGS) $(FUSE_CFLAGS) -DFUSE_USE_VERSION=314
libfs_a_SOURCES =
libfetch_a_SOURCES =
libindex_a_SOURCES =
libcore_a_SOURCES = \
	core/digest.c core/digest.h \
	core/error.c core/error.h \
	core/fd.c core/fd.h \
	core/log.c core/log.h \
	core/request.c core/request.h

# One binary answers to several names.
aliases = chartfs-helm git-remote-chartfs

all-local:
	$(AM_V_at)for name in $(aliases); do \
		test -L $$name || $(LN_S) chartfs $$name; done

install-exec-hook:
	cd "$(DESTDIR)$(bindir)" && for name in $(aliases); do \
		rm -f $$name && $(LN_S) chartfs $$name; done

uninstall-hook:
	cd "$(DESTDIR)$(bindir)" && rm -f $(aliases)

CLEANFILES = $(aliases)
EXTRA_DIST = LICENSE
check_PROGRAMS =
TESTS =

include mk/fs.am
include mk/session.am
include mk/worker.am
include mk/cache.am
include mk/net.am
include mk/manifests.am
include mk/git.am
include mk/ops.am
include mk/harness.am
