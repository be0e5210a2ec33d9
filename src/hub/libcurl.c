#include "hub/libcurl.h"

#include <dlfcn.h>

bool libcurl_load(libcurl *self, plim_error *error) {
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    library = library != NULL ? library : dlopen("libcurl-gnutls.so.4", RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        return error_set(error, PLIM_ERROR_SYSTEM, "this needs libcurl; install libcurl4");
    }
    CURLcode (*start)(long flags) = dlsym(library, "curl_global_init");
    *self = (libcurl){
        .open = dlsym(library, "curl_easy_init"),
        .set = dlsym(library, "curl_easy_setopt"),
        .get = dlsym(library, "curl_easy_getinfo"),
        .perform = dlsym(library, "curl_easy_perform"),
        .close = dlsym(library, "curl_easy_cleanup"),
    };
    bool is_whole = start && self->open && self->set && self->get && self->perform && self->close;
    return (is_whole && start(CURL_GLOBAL_DEFAULT) == CURLE_OK) ||
           error_set(error, PLIM_ERROR_SYSTEM, "cannot start libcurl");
}
