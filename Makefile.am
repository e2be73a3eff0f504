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
libfs_a_CPPFLAGS = $(AM_CPPFLAGS) $(FUSE_CFLAGS) -DFUSE_USE_VERSION=314

chartfs_SOURCES = \
	cli/commands.h \
	cli/doctor.c \
	cli/evict.c \
	cli/explain.c \
	cli/export.c \
	cli/fetch.c \
	cli/findings.c cli/findings.h \
	cli/gc.c \
	cli/gitorigin.c cli/gitorigin.h \
	cli/gitremote.c \
	cli/gitrun.c cli/gitrun.h \
	cli/gituser.c cli/gituser.h \
	cli/helm.c \
	cli/helmbuild.c \
	cli/helmjob.h \
	cli/helmline.c cli/helmline.h \
	cli/helmpull.c \
	cli/import.c \
	cli/inventory.c cli/inventory.h \
	cli/ledger.c cli/ledger.h \
	cli/logging.c cli/logging.h \
	cli/ls.c \
	cli/main.c \
	cli/mount.c \
	cli/options.c cli/options.h \
	cli/pktline.c cli/pktline.h \
	cli/realhelm.c cli/realhelm.h \
	cli/report.c cli/report.h \
	cli/run.c \
	cli/stage.c cli/stage.h \
	cli/status.c \
	cli/table.c cli/table.h \
	cli/unmount.c \
	cli/vendor.c \
	cli/vendoring.c cli/vendoring.h \
	cli/verdict.c cli/verdict.h \
	cli/verify.c

libfs_a_SOURCES = \
	fs/attributes.c \
	fs/backing.c fs/backing.h \
	fs/binding.c fs/binding.h \
	fs/caller.c fs/caller.h \
	fs/catalog.c \
	fs/channel.c fs/channel.h \
	fs/connection.c fs/connection.h \
	fs/contents.c \
	fs/control.c fs/control.h \
	fs/cover.c \
	fs/daemon.c fs/daemon.h \
	fs/delivery.c fs/delivery.h \
	fs/directories.c \
	fs/dirents.c fs/dirents.h \
	fs/enclosure.c fs/enclosure.h \
	fs/entries.c \
	fs/exhibit.c fs/exhibit.h \
	fs/exporter.c fs/exporter.h \
	fs/extent.c fs/extent.h \
	fs/filesystem.h \
	fs/fusermount.c fs/fusermount.h \
	fs/handlers.h \
	fs/handles.c fs/handles.h \
	fs/health.c fs/health.h \
	fs/identity.c fs/identity.h \
	fs/keeper.c fs/keeper.h \
	fs/leases.c fs/leases.h \
	fs/listings.c \
	fs/location.c fs/location.h \
	fs/loop.c fs/loop.h \
	fs/monitor.c fs/monitor.h \
	fs/mountoptions.c fs/mountoptions.h \
	fs/mountpoint.c fs/mountpoint.h \
	fs/mounttable.c fs/mounttable.h \
	fs/node.c fs/node.h \
	fs/offload.c fs/offload.h \
	fs/packed.c fs/packed.h \
	fs/parking.c fs/parking.h \
	fs/parts.c fs/parts.h \
	fs/phantom.c fs/phantom.h \
	fs/presence.c \
	fs/projection.c fs/projection.h \
	fs/projector.h \
	fs/realize.c fs/realize.h \
	fs/session.c fs/session.h \
	fs/shelf.c fs/shelf.h \
	fs/signals.c fs/signals.h \
	fs/sites.c fs/sites.h \
	fs/spots.c fs/spots.h \
	fs/stock.c fs/stock.h \
	fs/supervisor.c fs/supervisor.h \
	fs/territory.c fs/territory.h \
	fs/unpacked.c fs/unpacked.h \
	fs/workdir.c fs/workdir.h

libfetch_a_SOURCES = \
	fetch/archive.c fetch/archive.h \
	fetch/argosecrets.c fetch/argosecrets.h \
	fetch/artifact.c fetch/artifact.h \
	fetch/batch.c fetch/batch.h \
	fetch/chart.c fetch/chart.h \
	fetch/copies.c fetch/copies.h \
	fetch/credentials.c fetch/credentials.h \
	fetch/dispatcher.c fetch/dispatcher.h \
	fetch/dockerconfig.c fetch/dockerconfig.h \
	fetch/dockerhelper.c fetch/dockerhelper.h \
	fetch/download.c fetch/download.h \
	fetch/engine.c fetch/engine.h \
	fetch/events.c fetch/events.h \
	fetch/exchange.c fetch/exchange.h \
	fetch/flight.c fetch/flight.h \
	fetch/gitcall.c fetch/gitcall.h \
	fetch/gitchannel.c fetch/gitchannel.h \
	fetch/gitchart.c fetch/gitchart.h \
	fetch/gitfetch.c fetch/gitfetch.h \
	fetch/gitlib.c fetch/gitlib.h \
	fetch/gitmirror.c fetch/gitmirror.h \
	fetch/gitpack.c fetch/gitpack.h \
	fetch/gitpackage.c fetch/gitpackage.h \
	fetch/gitserve.c fetch/gitserve.h \
	fetch/gitsource.c fetch/gitsource.h \
	fetch/gitssh.c fetch/gitssh.h \
	fetch/gittransport.c fetch/gittransport.h \
	fetch/gittree.c fetch/gittree.h \
	fetch/helmrepos.c fetch/helmrepos.h \
	fetch/helmserve.c fetch/helmserve.h \
	fetch/http.c fetch/http.h \
	fetch/indexreader.c fetch/indexreader.h \
	fetch/indexstream.c fetch/indexstream.h \
	fetch/inflation.c fetch/inflation.h \
	fetch/job.h \
	fetch/jsontext.c fetch/jsontext.h \
	fetch/listing.c fetch/listing.h \
	fetch/localchart.c fetch/localchart.h \
	fetch/lookup.c fetch/lookup.h \
	fetch/oci.c fetch/oci.h \
	fetch/origin.c fetch/origin.h \
	fetch/parcel.c fetch/parcel.h \
	fetch/plan.c fetch/plan.h \
	fetch/planner.c fetch/planner.h \
	fetch/pool.c fetch/pool.h \
	fetch/process.c fetch/process.h \
	fetch/registry.c fetch/registry.h \
	fetch/repository.c fetch/repository.h \
	fetch/resolve.c fetch/resolve.h \
	fetch/sandbox.c fetch/sandbox.h \
	fetch/shared.c fetch/shared.h \
	fetch/snapshot.c fetch/snapshot.h \
	fetch/source.c fetch/source.h \
	fetch/survey.c fetch/survey.h \
	fetch/umbrella.c fetch/umbrella.h \
	fetch/wire.c fetch/wire.h \
	fetch/worker.c fetch/worker.h \
	fetch/worktree.c fetch/worktree.h

libindex_a_SOURCES = \
	index/bundle.c index/bundle.h \
	index/cache.c index/cache.h \
	index/catalog.c index/catalog.h \
	index/database.c index/database.h \
	index/draft.c index/draft.h \
	index/export.c index/export.h \
	index/files.c index/files.h \
	index/import.c index/import.h \
	index/mirror.c index/mirror.h \
	index/offers.c index/offers.h \
	index/quota.c index/quota.h \
	index/store.c index/store.h

libcore_a_SOURCES = \
	core/catalogpath.c core/catalogpath.h \
	core/chartfile.c core/chartfile.h \
	core/config.c core/config.h \
	core/constraint.c core/constraint.h \
	core/digest.c core/digest.h \
	core/document.c core/document.h \
	core/error.c core/error.h \
	core/fd.c core/fd.h \
	core/gitattributes.c core/gitattributes.h \
	core/gitconfig.c core/gitconfig.h \
	core/gitref.c core/gitref.h \
	core/gojson.c core/gojson.h \
	core/guard.h \
	core/header.c core/header.h \
	core/helmignore.c core/helmignore.h \
	core/json.c core/json.h \
	core/kustomization.c core/kustomization.h \
	core/limits.h \
	core/log.c core/log.h \
	core/memo.c core/memo.h \
	core/metrics.c core/metrics.h \
	core/netrc.c core/netrc.h \
	core/path.c core/path.h \
	core/proxy.c core/proxy.h \
	core/request.c core/request.h \
	core/semver.c core/semver.h \
	core/setting.c core/setting.h \
	core/text.c core/text.h \
	core/url.c core/url.h \
	core/version.c core/version.h

if TSAN
AM_CFLAGS += -fsanitize=thread
chartfs_SOURCES += tests/tsan.c
endif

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

# Under the prefix by default. Packagers set these on make's command line.
mounthelperdir = $(sbindir)
systemdunitdir = $(prefix)/lib/systemd/system

dist_mounthelper_SCRIPTS = contrib/fstab/mount.fuse.chartfs

systemdunit_DATA = chartfs@.service
chartfs@.service: contrib/systemd/chartfs@.service.in Makefile
	$(AM_V_GEN)sed 's|@bindir[@]|$(bindir)|' \
		"$(srcdir)/contrib/systemd/$@.in" >$@
CLEANFILES += chartfs@.service

bashcompletiondir = $(datadir)/bash-completion/completions
zshcompletiondir = $(datadir)/zsh/site-functions
fishcompletiondir = $(datadir)/fish/vendor_completions.d

dist_bashcompletion_DATA = contrib/completions/bash/chartfs
dist_zshcompletion_DATA = contrib/completions/_chartfs
dist_fishcompletion_DATA = contrib/completions/chartfs.fish

dist_man_MANS = \
	docs/man/chartfs.1 \
	docs/man/chartfs-helm.1 \
	docs/man/chartfs.conf.5 \
	docs/man/git-remote-chartfs.1

nobase_dist_doc_DATA = \
	README.md \
	docs/architecture.md \
	docs/argocd.md \
	docs/cache.md \
	docs/catalog.md \
	docs/configuration.md \
	docs/credentials.md \
	docs/differences.md \
	docs/git.md \
	docs/install.md \
	docs/manifests.md \
	docs/mounting.md \
	docs/operations.md \
	docs/performance.md \
	docs/promises.md \
	docs/security.md \
	docs/stand-in.md \
	contrib/ci/github-actions.yml \
	contrib/grafana/dashboard.json \
	contrib/kubernetes/cache-claim/claim.yaml \
	contrib/kubernetes/cache-claim/kustomization.yaml \
	contrib/kubernetes/cache-claim/repo-server.yaml \
	contrib/kubernetes/config/chartfs.conf \
	contrib/kubernetes/config/kustomization.yaml \
	contrib/kubernetes/helm/sidecar.yaml \
	contrib/kubernetes/helm/stand-in.yaml \
	contrib/kubernetes/sidecar/kustomization.yaml \
	contrib/kubernetes/sidecar/repo-server.yaml \
	contrib/kubernetes/stand-in/kustomization.yaml \
	contrib/kubernetes/stand-in/repo-server.yaml \
	contrib/prometheus/alerts.yml \
	contrib/prometheus/podmonitor.yaml

EXTRA_DIST += \
	contrib/container \
	contrib/prometheus/alerts-test.yml \
	contrib/systemd \
	debian/changelog debian/control debian/copyright debian/rules \
	debian/source/format \
	tests/data

check_PROGRAMS = \
	tests/unit/test-config \
	tests/unit/test-credentials \
	tests/unit/test-http \
	tests/unit/test-metrics \
	tests/unit/test-url \
	tests/unit/test-version

TESTS = $(check_PROGRAMS)
EXTRA_DIST += .clang-format .clang-tidy .flake8 scripts \
	tests/bench tests/e2e tests/fuzz

dist-hook:
	find "$(distdir)" -name __pycache__ -prune -exec rm -rf {} +

# Builds ./fuzz-NAME for each of FUZZERS; scripts/fuzz names another driver.
FUZZERS = `cd $(srcdir)/tests/fuzz && ls fuzz-*.c | sed 's/^fuzz-//; s/\.c$$//'`
FUZZ_DRIVER = $(srcdir)/tests/fuzz/replay.c
CLEANFILES += fuzz-*

fuzzers: $(noinst_LIBRARIES)
	$(AM_V_at)for name in $(FUZZERS); do \
		$(COMPILE) $(LDFLAGS) -o fuzz-$$name $(FUZZ_DRIVER) \
			$(srcdir)/tests/fuzz/fuzz-$$name.c $(LDADD) || exit; \
	done

check-corpus: fuzzers
	$(AM_V_at)for name in $(FUZZERS); do \
		./fuzz-$$name $(srcdir)/tests/fuzz/corpus/$$name/* || \
			{ echo "FAIL: fuzz-$$name"; exit 1; }; \
		echo "PASS: fuzz-$$name"; \
	done

# Many tests mostly wait, so there are more workers than a small machine's cores.
PYTEST_ARGS = -n 4

check-e2e: all
	$(AM_V_at)CHARTFS="$(abs_builddir)/chartfs" PYTHONDONTWRITEBYTECODE=1 \
		"$${PYTHON:-/usr/bin/python3}" -m pytest -q $(PYTEST_ARGS) \
		$(srcdir)/tests/e2e

check-local: check-corpus check-e2e

print-cppflags:
	@cd $(srcdir) && echo -std=gnu11 $(libfs_a_CPPFLAGS) | sed \
		's|-iquote [^ ]* -include [^ ]*|-iquote . -include $(abs_builddir)/config.h|'

.PHONY: fuzzers check-corpus check-e2e print-cppflags
