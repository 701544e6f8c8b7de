/* The system's name. */
#pragma once

#define uname tw_uname

struct utsname {
    char sysname[16], release[48], machine[16];
};

int uname(struct utsname *host);
