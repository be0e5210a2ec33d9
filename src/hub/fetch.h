/* Brings a whole model from the hub. This is the work of the child process. */
#ifndef HUB_FETCH_H
#define HUB_FETCH_H

#include "hub/files.h"

/* `list` is empty, and receives the hub's listing with the model's files chosen. `sketch` is an
 * empty folder unless the request needs weights. Sets `root` to that or to the snapshot, whichever
 * holds the model. */
bool fetch_model(const hub_request *request, const hub_source *source, file_list *list,
                 const hub_path *sketch, hub_path *root, plim_error *error);

#endif
