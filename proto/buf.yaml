version: v2
lint:
  use:
    - STANDARD
  except:
    # The stubs install as octavo.proto.v1, and the package on the wire is octavo.v1.
    - PACKAGE_DIRECTORY_MATCH
breaking:
  use:
    - FILE
