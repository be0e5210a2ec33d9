/* The cache's layout, which is huggingface_hub's:
 *
 *     models--org--name/blobs/HASH                 a file's content
 *     models--org--name/blobs/HASH.incomplete      as much of it as has arrived
 *     models--org--name/snapshots/COMMIT/PATH      a link to its blob
 *     models--org--name/refs/REVISION              the commit that a branch or a tag stood for
 *     .locks/models--org--name/HASH.lock           held while the blob is downloaded
 */
#ifndef HUB_CACHE_H
#define HUB_CACHE_H

#include "hub/files.h"

hub_path cache_snapshot_path(const hub_source *source, const file_list *list);
hub_path cache_entry_path(const hub_source *source, const file_list *list, const hub_file *file);
hub_path cache_blob_path(const hub_source *source, const hub_file *file);

/* Lists the snapshot of the source's revision. Returns false if there is none. */
bool cache_list(const hub_source *source, file_list *list);

/* Makes the folders above a file. */
bool cache_make_parents(const char *path, plim_error *error);

/* Returns a descriptor that holds the blob's lock until it is closed, or -1. If another process has
 * the lock, says so through the request's `notice` and waits. */
int cache_lock(const hub_source *source, const hub_file *file, const hub_request *request,
               plim_error *error);

/* Enters a blob in the snapshot. */
bool cache_link(const hub_source *source, const file_list *list, const hub_file *file,
                plim_error *error);

/* Points the source's revision at the list's commit. */
bool cache_publish(const hub_source *source, const file_list *list, plim_error *error);

#endif
