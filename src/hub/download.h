/* Brings one file of a listed commit from the hub. */
#ifndef HUB_DOWNLOAD_H
#define HUB_DOWNLOAD_H

#include "hub/client.h"
#include "hub/files.h"

typedef struct downloader {
    const hub_request *request;
    const hub_source *source;
    const file_list *list;
    hub_client client;
} downloader;

/* Into the cache, unless it is there: resumed, verified and entered in the snapshot. */
bool download_file(downloader *self, const hub_file *file, plim_error *error);

/* Makes a file at `path` that has the length and the header of a GGUF or safetensors file, and a
 * hole for the rest. Nothing can verify a part of a file, so this never enters the cache. */
bool download_header(downloader *self, const hub_file *file, const char *path, plim_error *error);

#endif
