"""Renders with MuJoCo. Prints the frame's checksum, or with `vendor` only where its display is."""

import hashlib
import sys

import mujoco

SCENE = """
<mujoco><worldbody>
  <light pos="0 0 2"/><geom type="box" size=".2 .2 .2" rgba="1 0 0 1"/>
</worldbody></mujoco>
"""

if sys.argv[1:] == ["vendor"]:
    from OpenGL import EGL

    context = mujoco.GLContext(64, 64)
    context.make_current()
    print(EGL.eglQueryString(EGL.eglGetCurrentDisplay(), EGL.EGL_VENDOR).decode())
    context.free()
else:
    model = mujoco.MjModel.from_xml_string(SCENE)
    model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    with mujoco.Renderer(model, 64, 64) as renderer:
        renderer.update_scene(data)
        frame = renderer.render()
    print(hashlib.sha256(frame.tobytes()).hexdigest(), "red" if frame[32, 32, 0] > 0 else "empty")
