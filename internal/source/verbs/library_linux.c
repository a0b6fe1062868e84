// Finds libibverbs at run time.
#define _GNU_SOURCE
#include "shim.h"

#if SHIM_BUILT

#include <dlfcn.h>
#include <stdlib.h>

#include "private.h"

struct shim_library shim_ibv;

static void *find(void *library, const char *name, const char *version)
{
#ifdef __GLIBC__
	// Most names also exist in an older version, with other structures.
	return dlvsym(library, name, version);
#else
	(void)version;
	return dlsym(library, name);
#endif
}

const char *shim_load(void)
{
	// Without this, the objects of a removed device cannot be freed, and each reset leaks them.
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);

	void *library = dlopen("libibverbs.so.1", RTLD_NOW);
	if (!library)
		return dlerror();
#define FIND(name, version) \
	if (!(shim_ibv.name = find(library, "ibv_" #name, "IBVERBS_" version))) \
		return "libibverbs.so.1 lacks ibv_" #name "@IBVERBS_" version;
	LIBRARY_CALLS(FIND)
	return NULL;
}

#endif
