AC_PREREQ([2.69])
AC_INIT([chartfs], [0.2.0])
AC_CONFIG_SRCDIR([cli/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_PROG_LN_S
AM_PROG_AR
AC_PROG_RANLIB
AC_SYS_LARGEFILE
AH_BOTTOM([#include "compat/libc.h"])

PKG_CHECK_MODULES([FUSE], [fuse3 >= 3.14])
PKG_CHECK_MODULES([DEPS], [glib-2.0 >= 2.74 libarchive libcurl >= 7.85
	libgit2 >= 1.5 sqlite3 yaml-0.1 jansson libcrypto libssl libmicrohttpd
	libnghttp2 libprotobuf-c nettle >= 3.7])
PKG_CHECK_MODULES([STANDIN], [glib-2.0 jansson nettle])
AC_CHECK_PROGS([PROTOC_C], [protoc-c protoc])
AS_IF([test -z "$PROTOC_C"],
	[AC_MSG_ERROR([protoc-c, the compiler of protobuf-c, is missing])])
PKG_CHECK_EXISTS([fuse3 >= 3.17],
	[AC_DEFINE([HAVE_FUSE_PASSTHROUGH], [1],
		[Define if libfuse can hand file I/O to the kernel.])])

AC_ARG_ENABLE([werror],
	[AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AM_CONDITIONAL([WERROR], [test "$enable_werror" = yes])

AC_ARG_ENABLE([tsan],
	[AS_HELP_STRING([--enable-tsan], [build with ThreadSanitizer])])
AM_CONDITIONAL([TSAN], [test "$enable_tsan" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
