// A library whose one function is named by -DWORK.
#include "spin.h"

SPINNER(WORK)
