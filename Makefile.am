AM_CPPFLAGS = -iquote $(top_srcdir) -iquote $(top_builddir) \
	-include $(top_builddir)/config.h \
	$(DEPS_CFLAGS) $(FUSE_CFLAGS) -DFUSE_USE_VERSION=314 \
	-DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_74 \
	-DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_74
AM_CFLAGS = -std=gnu11 -pthread -Wall -Wextra -Wshadow -Wformat=2 \
	-Wmissing-prototypes
if WERROR
AM_CFLAGS += -Werror
endif
ARFLAGS = cr

# Each library may use only those after it.
noinst_LIBRARIES = libcli.a libfs.a libclient.a libworker.a libprotocol.a \
	libindex.a libbase.a
LDADD = $(noinst_LIBRARIES) $(FUSE_LIBS) $(DEPS_LIBS)

include cli/sources.am
include fs/sources.am
include fetch/client/sources.am
include fetch/worker/sources.am
include fetch/protocol/sources.am
include index/sources.am
include base/sources.am

bin_PROGRAMS = chartfs chartfs-helm
chartfs_SOURCES = cli/main.c
chartfs_helm_SOURCES = cli/helm/start.c
chartfs_helm_LDADD = $(noinst_LIBRARIES) $(STANDIN_LIBS)
chartfs_helm_DEPENDENCIES = $(noinst_LIBRARIES)

if TSAN
AM_CFLAGS += -fsanitize=thread
chartfs_SOURCES += tests/tsan.c
endif

# chartfs answers to this name too.
aliases = git-remote-chartfs

all-local:
	$(AM_V_at)for name in $(aliases); do \
		test -L $$name || $(LN_S) chartfs $$name; done

install-exec-hook:
	cd "$(DESTDIR)$(bindir)" && for name in $(aliases); do \
		rm -f $$name && $(LN_S) chartfs $$name; done

uninstall-hook:
	cd "$(DESTDIR)$(bindir)" && rm -f $(aliases)

CLEANFILES = $(aliases) $(protocol_sources) $(protocol_headers)
EXTRA_DIST = LICENSE $(protocols)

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
	docs/argocd-secrets.md \
	docs/argocd.md \
	docs/cache.md \
	docs/callers.md \
	docs/catalog.md \
	docs/cloud-registries.md \
	docs/configuration.md \
	docs/credentials.md \
	docs/csi.md \
	docs/declarations.md \
	docs/differences.md \
	docs/freshness.md \
	docs/git.md \
	docs/handover.md \
	docs/install.md \
	docs/locking.md \
	docs/manifests.md \
	docs/mounting.md \
	docs/network.md \
	docs/operations.md \
	docs/outages.md \
	docs/performance.md \
	docs/promises.md \
	docs/renders.md \
	docs/security.md \
	docs/signatures.md \
	docs/stand-in.md \
	docs/troubleshooting.md \
	contrib/ci/github-actions.yml \
	contrib/grafana/dashboard.json \
	contrib/kubernetes/cache-claim/claim.yaml \
	contrib/kubernetes/cache-claim/kustomization.yaml \
	contrib/kubernetes/cache-claim/repo-server.yaml \
	contrib/kubernetes/config/chartfs.conf \
	contrib/kubernetes/config/kustomization.yaml \
	contrib/kubernetes/driver/chartfs.conf \
	contrib/kubernetes/driver/csidriver.yaml \
	contrib/kubernetes/driver/daemonset.yaml \
	contrib/kubernetes/driver/kustomization.yaml \
	contrib/kubernetes/exporter/kustomization.yaml \
	contrib/kubernetes/exporter/repo-server.yaml \
	contrib/kubernetes/helm/chartfs-driver/Chart.yaml \
	contrib/kubernetes/helm/chartfs-driver/templates/configmap.yaml \
	contrib/kubernetes/helm/chartfs-driver/templates/csidriver.yaml \
	contrib/kubernetes/helm/chartfs-driver/templates/daemonset.yaml \
	contrib/kubernetes/helm/chartfs-driver/templates/podmonitor.yaml \
	contrib/kubernetes/helm/chartfs-driver/values.schema.json \
	contrib/kubernetes/helm/chartfs-driver/values.yaml \
	contrib/kubernetes/helm/sidecar.yaml \
	contrib/kubernetes/helm/stand-in.yaml \
	contrib/kubernetes/helm/volume-and-stand-in.yaml \
	contrib/kubernetes/helm/volume.yaml \
	contrib/kubernetes/metrics-port/kustomization.yaml \
	contrib/kubernetes/plugin-stand-in/kustomization.yaml \
	contrib/kubernetes/plugin-stand-in/repo-server.yaml \
	contrib/kubernetes/plugin-volume/kustomization.yaml \
	contrib/kubernetes/plugin-volume/repo-server.yaml \
	contrib/kubernetes/sidecar-and-stand-in/kustomization.yaml \
	contrib/kubernetes/sidecar-and-stand-in/repo-server.yaml \
	contrib/kubernetes/sidecar/kustomization.yaml \
	contrib/kubernetes/sidecar/repo-server.yaml \
	contrib/kubernetes/stand-in/kustomization.yaml \
	contrib/kubernetes/stand-in/repo-server.yaml \
	contrib/kubernetes/volume-secret/kustomization.yaml \
	contrib/kubernetes/volume-secret/repo-server.yaml \
	contrib/kubernetes/volume/kustomization.yaml \
	contrib/kubernetes/volume/repo-server.yaml \
	contrib/prometheus/alerts.yml \
	contrib/prometheus/podmonitor-driver.yaml \
	contrib/prometheus/podmonitor.yaml

EXTRA_DIST += \
	contrib/container \
	contrib/prometheus/alerts-test.yml \
	contrib/systemd \
	debian/changelog debian/control debian/copyright debian/rules \
	debian/chartfs.postinst debian/source/format \
	tests/data

include contrib/tarball/tarball.am
include tests/unit/sources.am

noinst_HEADERS = compat/libc.h tests/unit/fakes.h tests/unit/scratch.h
TESTS = $(check_PROGRAMS)
EXTRA_DIST += .github .clang-format .clang-tidy .dockerignore .flake8 scripts \
	tests/bench tests/cluster tests/e2e tests/fuzz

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

check-layers: all
	$(AM_V_at)$(srcdir)/scripts/check-layers .

check-local: check-layers check-corpus check-e2e

print-cppflags: $(BUILT_SOURCES)
	@cd $(srcdir) && echo $(AM_CPPFLAGS) | sed \
		's|.* -include [^ ]*|-std=gnu11 -iquote . -iquote $(abs_builddir) -include $(abs_builddir)/config.h|'

.PHONY: fuzzers check-layers check-corpus check-e2e print-cppflags
