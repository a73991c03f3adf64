// Preloaded into the program: the sync of a folder fails, and the sync of a file succeeds.

#include <errno.h>
#include <sys/stat.h>

int fsync(int fd) {
    struct stat file;
    if (fstat(fd, &file) == 0 && !S_ISDIR(file.st_mode)) return 0;
    errno = EIO;
    return -1;
}

int fdatasync(int fd) { return fsync(fd); }
