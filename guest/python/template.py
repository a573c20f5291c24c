"""Where a template of the process engine starts: template.py LIBRARIES [PATH ...].

A script is compiled at every start, so the work is in the package beside it.
"""

import sys

if __name__ == "__main__":
    # The runner must win over an installed package of the same name.
    sys.path.insert(0, __file__.rpartition("/")[0])
    from cloche._native import template

    template.main(sys.path.pop(0), sys.argv[1].split(","), sys.argv[2:])
