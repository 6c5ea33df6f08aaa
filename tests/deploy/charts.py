"""Renders the chart, and does for a server what a kubelet does for its pod."""

import json

import yaml

from support.fleets import project
from support.programs import DEPLOY, attempt, output_of
from support.servers import FREE_PORTS, Server

CHART = DEPLOY / "helm/octavo"
VALUES = "--set", "image.repository=example.test/octavo", "--values", "-"
_TEMPLATE = "helm", "template", "octavo", CHART, *VALUES


def as_text(values):
    return values if isinstance(values, str) else json.dumps(values)


def render(values, *flags):
    return output_of(*_TEMPLATE, *flags, input=as_text(values))


def complaint_about(values):
    process = attempt(*_TEMPLATE, input=as_text(values))
    assert process.returncode, "it was rendered"
    return process.stderr


def all_of(manifests, kind):
    return [each for each in yaml.safe_load_all(manifests) if each["kind"] == kind]


def spec_of(manifests, kind):
    (found,) = all_of(manifests, kind)
    return found["spec"]


def pod_of(manifests):
    return spec_of(manifests, "Deployment")["template"]["spec"]


def container_of(manifests):
    (container,) = pod_of(manifests)["containers"]
    return container


def file_of(manifests):
    (config_map,) = all_of(manifests, "ConfigMap")
    return config_map["data"]["octavo.yml"]


class Pod:
    """Its ConfigMaps and Secrets are folders under `root`, and its ports are free ones."""

    def __init__(self, manifests, root, **objects):
        self.container, self._root = container_of(manifests), root
        self._volumes, self._objects = pod_of(manifests)["volumes"], {}
        self.update(manifests, **objects)

    def update(self, manifests="", **objects):
        """`objects` are the data of those that the chart only names."""
        rendered = {m["metadata"]["name"]: m["data"] for m in all_of(manifests, "ConfigMap")}
        self._objects |= rendered | objects
        mounts = {mount["name"]: mount for mount in self.container["volumeMounts"]}
        for volume in self._volumes:
            if files := self._files_of(volume):
                mount = mounts[volume["name"]]
                assert mount.keys() == {"name", "mountPath", "readOnly"}  # a subPath is left stale
                project(self._root / mount["mountPath"].lstrip("/"), **files)

    def server(self, **image_variables):
        command, *arguments = self.container["args"]
        assert command == "serve"
        for mount in ("/config/", "/secrets/"):
            arguments = [each.replace(f"={mount}", f"={self._root}{mount}") for each in arguments]
        own = {each["name"]: each["value"] for each in self.container["env"] or ()}
        return Server(*arguments, *FREE_PORTS, env=image_variables | own)

    def _files_of(self, volume):
        if "configMap" in volume:
            return self._objects[volume["configMap"]["name"]]
        secrets = [each["secret"] for each in volume.get("projected", {}).get("sources", ())]
        return {
            item["path"]: self._objects[secret["name"]][item["key"]]
            for secret in secrets
            for item in secret["items"]
        }
