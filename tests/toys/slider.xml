<mujoco>
  <worldbody>
    <body name="cart" pos="0 0 1">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <geom size="0.1"/>
      <site name="flag" pos="0 0 0.2"/>
    </body>
  </worldbody>
  <actuator><motor joint="rail" gear="100" ctrlrange="-1 1"/></actuator>
  <sensor><jointvel name="speedometer" joint="rail"/></sensor>
</mujoco>
